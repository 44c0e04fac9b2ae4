<?xml version="1.0"?>
<opnsense>
  <theme>opnsense</theme>
  <system>
    <user><name>root</name><descr>Administrator</descr><password>s3cret-hash</password></user>
    <hostname>gate</hostname>
    <domain>example.test</domain>
  </system>
  <interfaces>
    <wan><enable>1</enable><if>igc0</if><ipaddr>dhcp</ipaddr><subnet>32</subnet><ipaddrv6>6rd</ipaddrv6></wan>
    <lan>
      <enable/>
      <if>igc1</if>
      <descr>Café &amp; office</descr>
      <ipaddr>192.168.1.1</ipaddr>
      <subnet>24</subnet>
      <ipaddrv6>2001:db8::1</ipaddrv6>
      <subnetv6>64</subnetv6>
    </lan>
    <opt1>
      <if>vlan01</if>
      <ipaddr>10.0.20.1</ipaddr>
      <subnet>24</subnet>
      <wireless><wpa><enable>1</enable><passphrase>s3cret-wifi</passphrase></wpa></wireless>
    </opt1>
    <lo0><enable>1</enable><if>lo0</if><ipaddr>127.0.0.1</ipaddr><subnet>8</subnet><virtual>1</virtual></lo0>
  </interfaces>
  <dhcpd>
    <lan>
      <enable>1</enable>
      <ddnsdomainkey>s3cret-ddns</ddnsdomainkey>
      <staticmap>
        <mac>02:00:00:AA:00:01</mac>
        <ipaddr>192.168.1.20</ipaddr>
        <hostname>cp0</hostname>
        <descr>First port</descr>
      </staticmap>
      <staticmap><mac>02-00-00-aa-00-02</mac><ipaddr>192.168.1.20</ipaddr><hostname>cp0</hostname></staticmap>
      <staticmap><mac>02:00:00:aa:00:03</mac><ipaddr>192.168.1.21</ipaddr><hostname/></staticmap>
      <staticmap><mac>02:00:00:aa:00:04</mac><hostname>guest</hostname></staticmap>
      <staticmap><cid>printer</cid><ipaddr>192.168.1.22</ipaddr></staticmap>
    </lan>
    <opt1>
      <domain>lab.example.test</domain>
      <staticmap><mac>02:00:00:aa:00:03</mac><ipaddr>10.0.20.21</ipaddr></staticmap>
      <staticmap><mac>02:00:00:aa:00:05</mac><ipaddr>10.0.20.22</ipaddr><hostname>scope</hostname></staticmap>
    </opt1>
  </dhcpd>
  <dhcpdv6><lan><staticmap><duid>00:01</duid><ipaddrv6>::20</ipaddrv6></staticmap></lan></dhcpdv6>
  <dnsmasq version="1.0.9">
    <enable>1</enable>
    <hosts>
      <host>old</host>
      <ip>192.168.1.9</ip>
      <aliases><item><host>older</host><domain>example.test</domain></item></aliases>
    </hosts>
    <hosts uuid="h1">
      <host>nas</host>
      <ip>2001:db8::30,192.168.1.30</ip>
      <hwaddr>02:00:00:bb:00:01,02:00:00:bb:00:02</hwaddr>
      <ignore>0</ignore>
    </hosts>
    <hosts uuid="h2"><host>six</host><ip>::31</ip><hwaddr>02:00:00:bb:00:03</hwaddr></hosts>
    <hosts uuid="h3"><hwaddr>02:00:00:bb:00:04</hwaddr><ignore>1</ignore></hosts>
  </dnsmasq>
  <nat>
    <outbound><rule><interface>wan</interface><target>198.51.100.9</target></rule></outbound>
    <rule>
      <protocol>TCP/UDP</protocol>
      <interface>wan,opt1</interface>
      <descr>Legacy</descr>
      <target>mail_host</target>
      <local-port>mail_ports</local-port>
      <source><address>blocked</address><not/></source>
      <destination><any>1</any><port>25-26</port></destination>
      <created><description>Not the rule's</description></created>
    </rule>
    <rule uuid="r2">
      <sequence>1000</sequence>
      <disabled>1</disabled>
      <nordr>1</nordr>
      <interface>lan</interface>
      <descr>Exemption</descr>
    </rule>
    <rule uuid="r1">
      <sequence>200</sequence>
      <disabled>0</disabled>
      <interface>wan</interface>
      <ipprotocol>inet</ipprotocol>
      <protocol>tcp</protocol>
      <source><network/><port/><not/></source>
      <destination><network>wanip</network><port>443</port><not>0</not></destination>
      <target>192.168.1.20</target>
      <local-port>8443</local-port>
      <descr>Web</descr>
    </rule>
  </nat>
  <bridges><bridged/><bridged><bridgeif>bridge0</bridgeif><members>lan,opt1</members></bridged></bridges>
  <vlans>
    <vlan/>
    <vlan uuid="v1"><if>igc1</if><tag>20</tag><pcp>3</pcp><descr>Lab</descr><vlanif>vlan01</vlanif></vlan>
  </vlans>
  <cert><prv>s3cret-key</prv></cert>
  <OPNsense>
    <Kea>
      <dhcp4>
        <general><enabled>0</enabled></general>
        <subnets>
          <subnet4 uuid="n1">
            <subnet>10.0.20.0/24</subnet>
            <option_data><domain_name>kea.example.test</domain_name></option_data>
          </subnet4>
        </subnets>
        <reservations>
          <reservation uuid="k1">
            <subnet>n1</subnet>
            <ip_address>10.0.20.40</ip_address>
            <hw_address>02:00:00:CC:00:01</hw_address>
            <hostname>camera</hostname>
          </reservation>
        </reservations>
      </dhcp4>
    </Kea>
    <HAProxy>
      <frontends>
        <frontend uuid="f1">
          <enabled>1</enabled>
          <name>api</name>
          <bind>192.168.1.1:6443,[2001:db8::1]:6443</bind>
          <mode>tcp</mode>
          <defaultBackend>b1</defaultBackend>
        </frontend>
        <frontend uuid="f2"><enabled>0</enabled><name>spare</name><defaultBackend>gone</defaultBackend></frontend>
      </frontends>
      <backends><backend uuid="b1"><name>masters</name><linkedServers>s2,s1</linkedServers></backend></backends>
      <servers>
        <server uuid="s1"><name>cp0</name><address>192.168.1.20</address><port>6443</port></server>
        <server uuid="s2"><enabled>0</enabled><name>cp1</name><address>cp1.example.test</address><port/></server>
      </servers>
      <users><user><name>stats</name><password>s3cret-stats</password></user></users>
    </HAProxy>
  </OPNsense>
</opnsense>
